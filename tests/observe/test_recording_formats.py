"""The decoders of WebSocket and SPDY, and `kubefront replay`."""

import base64
import contextlib
import io
import json
import random
import struct
import zlib

import pytest
from websockets.frames import Frame, Opcode

from kubefront import ConfigError
from kubefront.observe.recording import replay
from kubefront.observe.recording.cast import Cast
from kubefront.observe.recording.channels import Unrecordable
from kubefront.observe.recording.spdy import SpdyDecoder
from kubefront.observe.recording.spdy_dictionary import DICTIONARY
from kubefront.observe.recording.websocket import WebSocketDecoder
from tests.cli.command import kubefront

SIZE = b'{"Width":120,"Height":40}\n'
OUTPUT = "é✓" * 14_000
EXPECTED = {"r": "120x40", "o": OUTPUT + "warning", "m": "{}"}


def websocket_session(encoded):
    def message(channel, data, mask, cut=None):
        data = str(channel).encode() + base64.b64encode(data) if encoded else bytes([channel]) + data
        frames = [Frame(Opcode.BINARY, data)]
        if cut is not None:
            ping = Frame(Opcode.PING, b"\1ping")
            frames = [Frame(Opcode.BINARY, data[:cut], fin=False), ping, Frame(Opcode.CONT, data[cut:])]
        return b"".join(frame.serialize(mask=mask) for frame in frames)

    client = message(0, b"\4password" * 30, True, cut=1) + message(4, SIZE, True, cut=7)
    server = message(1, b"", False) + message(1, OUTPUT.encode(), False, cut=0)
    return client, server + message(2, b"warning", False, cut=3) + message(3, b"{}", False)


class SpdyClient:
    def __init__(self):
        self._deflate = zlib.compressobj(zdict=DICTIONARY)

    def open(self, stream, *texts):
        block = struct.pack("!I", len(texts) // 2) + b"".join(struct.pack("!I", len(t)) + t for t in texts)
        headers = self._deflate.compress(block) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
        return control(1, struct.pack("!IIH", stream, 0, 0) + headers)


def control(kind, payload):
    return struct.pack("!HHI", 0x8003, kind, len(payload)) + payload


def data(stream, payload):
    return struct.pack("!II", stream, len(payload)) + payload


def spdy_session():
    peer, kinds = SpdyClient(), {1: b"resize", 3: b"stdout", 5: b"stdin", 7: b"error", 9: b"stderr"}
    client = b"".join(peer.open(stream, b"streamtype", kind) for stream, kind in kinds.items())
    client += data(5, SIZE + b"password") + control(6, bytes(4)) + data(1, SIZE[:9]) + data(1, SIZE[9:])
    server = control(6, b"ping") + data(3, OUTPUT.encode()) + data(3, b"") + data(9, b"warning")
    return client, server + data(7, b"{}")


SESSIONS = {
    "websocket": (lambda: WebSocketDecoder(False), *websocket_session(False)),
    "base64": (lambda: WebSocketDecoder(True), *websocket_session(True)),
    "spdy": (SpdyDecoder, *spdy_session()),
}


def record(decoder, client, server, step):
    cast, lines = Cast(), []
    for decode, stream in ((decoder.from_client, client), (decoder.from_server, server)):
        at = 0
        while at < len(stream):
            size = step if min(at, len(stream) - at) < 1000 else max(step, 997)
            lines.append(cast.events(0, decode(stream[at : at + size])))
            at += size
    texts = {}
    for _, code, text in map(json.loads, b"".join([*lines, cast.rest(0)]).splitlines()):
        texts[code] = texts.get(code, "") + text
    return texts


@pytest.mark.parametrize("step", [1, 5, 1 << 20])
@pytest.mark.parametrize("protocol", SESSIONS)
def test_a_session_reads_the_same_however_it_is_split(protocol, step):
    decoder, client, server = SESSIONS[protocol]
    assert record(decoder(), client, server, step) == EXPECTED


@pytest.mark.parametrize("protocol", SESSIONS)
def test_damaged_frames_end_the_session_or_hide_no_output(protocol):
    decoder, client, server = SESSIONS[protocol]
    chance, survived = random.Random(1), 0
    for _ in range(100):
        damaged, noise = bytearray(client), chance.randbytes(chance.randrange(40))
        for _ in range(chance.randrange(1, 4)):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        with contextlib.suppress(Unrecordable):
            record(decoder(), b"", noise, 7)
        with contextlib.suppress(Unrecordable):
            assert OUTPUT in record(decoder(), bytes(damaged), server, 1 << 20)["o"]
            survived += 1
    assert 0 < survived < 200


def test_spdys_dictionary_is_the_one_that_its_checksum_names():
    assert zlib.adler32(DICTIONARY) == 0xE3C6A7C2


def test_output_on_any_spdy_stream_is_recorded():
    client = SpdyClient().open(1, b"streamtype", b"resize")
    assert record(SpdyDecoder(), client, data(1, b"one ") + data(99, b"two"), 100) == {"o": "one two"}


@pytest.mark.parametrize(
    "frames",
    [
        lambda peer: peer.open(1, b"streamtype", b"error") + peer.open(1, b"streamtype", b"stdout"),
        lambda peer: peer.open(1, b"streamtype", b"stdout", b"StreamType", b"error"),
        lambda peer: peer.open(1, b"streamtype", b"x" * 1_000_000),
        lambda peer: b"".join(peer.open(2 * number + 1, b"streamtype", b"stdout") for number in range(17)),
        lambda peer: control(6, bytes(4) + peer.open(1, b"streamtype", b"stdout")),
        lambda peer: control(1, bytes(20_000)),
    ],
)
def test_spdy_that_a_kubelet_might_read_differently_is_unrecordable(frames):
    with pytest.raises(Unrecordable):
        SpdyDecoder().from_client(frames(SpdyClient()))


def cast_file(folder, *events, end="\n"):
    lines = [{"version": 2, "width": 80, "height": 24}, *events]
    (folder / "a.cast").write_bytes("".join(json.dumps(line) + end for line in lines).encode())
    return folder / "a.cast"


def test_replay_keeps_time_and_shortens_pauses(tmp_path, monkeypatch):
    now, shown = [0.0], []

    class Screen(io.StringIO):
        def write(self, text):
            shown.append((now[0], text))

    class Clock:
        monotonic = staticmethod(lambda: now[0])
        sleep = staticmethod(lambda seconds: now.__setitem__(0, now[0] + seconds))

    monkeypatch.setattr(replay, "time", Clock)
    events = [1, "o", "a"], [1.5, "r", "9x9"], [2, "o", "b"], [3, "i", "typed"], [600, "o", "c"]
    replay.play(cast_file(tmp_path, *events, end="\r\n\r\n"), Screen(), speed=2, max_idle=3)
    assert shown == [(0.5, "a"), (1.0, "b"), (4.0, "c")]


@pytest.mark.parametrize("step", [1, 3, 1000])
def test_replay_draws_and_does_nothing_else_to_the_viewers_terminal(step):
    drawn = ["\x1b[1;31mred\x1b[0m\r\n", "\x1b[2J\x1b[3;4H", "\x1b[?1049h\x1b(B", "\t\b✓", "end"]
    others = [
        "\x1b]52;c;cm0gLXJm\x07",
        "\x1b]0;title\x1b\\\x1b[21t",
        "\x1b[6n\x1b[c\x05",
        "\x1bP$qm\x1b\\\x9b",
        "",
    ]
    text, drawing = "".join(map(str.__add__, drawn, others)), replay.DrawingOnly()
    assert "".join(drawing.feed(text[at : at + step]) for at in range(0, len(text), step)) == "".join(drawn)


def test_what_replay_removes_never_joins_into_a_new_sequence():
    chance, parts = (
        random.Random(1),
        ["\x1b", "[", "]", "6", "n", "m", "\x07", "\x00", "\\", "P", "?", "\x9d"],
    )
    for _ in range(1000):
        drawing = replay.DrawingOnly()
        shown = "".join(drawing.feed("".join(chance.choices(parts, k=5))) for _ in range(3))
        assert replay.DrawingOnly().feed(shown) == shown


def test_a_recording_cut_short_plays_up_to_the_cut(tmp_path):
    path, screen = cast_file(tmp_path, [0, "o", "whole"], [0, "o", "cut short"]), io.StringIO()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes()[:-6])
    with pytest.raises(ConfigError, match=r"a\.cast:3: the recording is damaged or cut short"):
        replay.play(path, screen, 1, 0)
    assert screen.getvalue() == "whole"


def test_replay_refuses_another_kind_of_file(tmp_path):
    (tmp_path / "audit.log").write_text('{"kind": "Event"}\n')
    with pytest.raises(ConfigError, match="not a recording"):
        replay.play(tmp_path / "audit.log", io.StringIO(), 1, 0)


def test_replay_goes_on_past_what_the_viewers_locale_lacks(tmp_path):
    result = kubefront("replay", cast_file(tmp_path, [0, "o", "✓ done"]), env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stdout) == (0, "? done")
