"""The extra variables that a role or playbook gets."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from kubefront.operator.sdk.watches_file import AnsibleWatch

_NUMBERED = re.compile(r"([a-zA-Z])([0-9]+)([a-zA-Z][0-9]+)")
_ACRONYMS = ("HTTP", "URL", "IP")
# Variables that choose the programs which Ansible starts, and their arguments. They go into shell commands.
_EXECUTION = re.compile(
    r"ansible_(connection|host|port|user|password|executable|pipelining|network_os|facts|facts_modules"
    r"|playbook_python|search_path|async_dir|admin_users|common_remote_group|system_tmpdirs|remote_te?mp"
    r"|module_compression|(become|su|sudo|ssh|shell|interpreter)(_.*)?|.*_(interpreter|exe|flags|args))"
)


def snake_case(key: str) -> str:
    """The SDK's spelling of a key, with all its quirks, since roles are written against them."""
    text = _NUMBERED.sub(r"\1 \2 \3", key).strip(" ")
    capital = "A" <= text[:1] <= "Z"
    for acronym in _ACRONYMS:
        before, found, after = text.partition(acronym)
        if found:
            if after.startswith("s"):
                found, after = f"{found}S", after[1:]
            text = f"{before}{'_' if before or not after else ''}{found}{'_' if after else ''}{after}"
    words = [""]
    for character, following in zip(text, f"{text[1:]} ", strict=False):
        if character in " _-":
            words.append("")
        elif words[-1] and "A" <= character <= "Z" and "a" <= following <= "z":
            words.append(character)
        elif words[-1] and "a" <= character <= "z" and "A" <= following <= "Z":
            words[-1] += character
            words.append("")
        else:
            words[-1] += character
    prefix = "_" if capital and words[0].upper() not in _ACRONYMS else ""
    return prefix + "_".join(words).lower()


def extra_variables(
    watch: AnsibleWatch, owner: dict[str, Any], *, finalizing: bool
) -> tuple[dict[str, Any], list[str]]:
    """The variables, and the names of the spec's fields that were left out of them."""
    spec = owner["spec"] if isinstance(owner.get("spec"), dict) else {}
    fields = _rebuild(spec, keys=snake_case) if watch.snake_case_parameters else spec
    # With `markUnsafe` the spec's author is not trusted, so no setting of Ansible is theirs to choose.
    withheld = [
        name
        for name in fields
        if _EXECUTION.fullmatch(name) or (watch.mark_unsafe and name.startswith("ansible_"))
    ]
    whole = re.sub("[.-]", "_", f"_{watch.group}_{watch.kind.lower()}")
    metadata = owner["metadata"]
    variables = {
        **{name: value for name, value in fields.items() if name not in withheld},
        "ansible_operator_meta": {"name": metadata["name"], "namespace": metadata.get("namespace", "")},
        whole: owner,
        f"{whole}_spec": spec,
    }
    if watch.mark_unsafe:
        variables = _rebuild(variables, scalars=_marked_unsafe)
    on_deletion = watch.finalizer.vars if finalizing and watch.finalizer else {}
    return {**variables, **_rebuild({**watch.vars, **on_deletion}, scalars=_as_go_number)}, withheld


def _marked_unsafe(value: Any) -> Any:
    return {"__ansible_unsafe": value} if isinstance(value, str) else value


def _as_go_number(value: Any) -> Any:
    """Go writes a whole number below 1e21 with no fraction, so under the SDK `tag: 2.0` renders as `2`."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return int(Decimal(repr(value)))
    return value


def _same(value: Any) -> Any:
    return value


def _rebuild(value: Any, keys: Callable[[Any], Any] = _same, scalars: Callable[[Any], Any] = _same) -> Any:
    if isinstance(value, dict):
        return {keys(key): _rebuild(item, keys, scalars) for key, item in value.items()}
    if isinstance(value, list):
        return [_rebuild(item, keys, scalars) for item in value]
    return scalars(value)
