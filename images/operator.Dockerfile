# Base images for Operator SDK projects. From the repository's root:
#   docker build -f images/operator.Dockerfile --target ansible -t kubefront-ansible-operator .
#   docker build -f images/operator.Dockerfile --target helm -t kubefront-helm-operator .
ARG PYTHON_IMAGE=python:3.12-slim

FROM ${PYTHON_IMAGE} AS source
WORKDIR /src
COPY pyproject.toml hatch_build.py requirements.lock README.md LICENSE ./
COPY src ./src
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1
RUN python3 -m venv /opt/kubefront

FROM source AS ansible-build
# The version in the SDK's image. 2.19 refuses some templates that older roles have.
ARG ANSIBLE_CORE=2.18.*
RUN /opt/kubefront/bin/pip install --constraint requirements.lock ".[ansible]" \
 && /opt/kubefront/bin/pip install "ansible-core==${ANSIBLE_CORE}"

FROM source AS helm-build
# The Helm that kubefront is tested with.
RUN /opt/kubefront/bin/pip install --constraint requirements.lock . \
 && python3 -m venv fetch && fetch/bin/pip install --constraint requirements.lock ".[testing]" \
 && cp "$(fetch/bin/python -c 'from kubefront.testing import Binaries; print(Binaries().path("helm"))')" \
    /opt/kubefront/bin/helm

FROM ${PYTHON_IMAGE} AS runtime
# A project's own ENTRYPOINT may name /tini and the SDK's program.
RUN apt-get update && apt-get install --yes --no-install-recommends tini && rm -rf /var/lib/apt/lists/* \
 && ln -s /usr/bin/tini /tini \
 && printf '#!/bin/sh\nexec kubefront operator "$@"\n' > /usr/local/bin/ansible-operator \
 && chmod +x /usr/local/bin/ansible-operator \
 && ln -s ansible-operator /usr/local/bin/helm-operator
ENV PATH=/opt/kubefront/bin:$PATH USER_UID=1001
ENTRYPOINT ["/tini", "--", "kubefront", "operator", "--watches-file=./watches.yaml"]

FROM runtime AS helm
COPY --from=helm-build /opt/kubefront /opt/kubefront
ENV HOME=/opt/helm USER_NAME=helm
RUN useradd --uid 1001 --gid 0 --home-dir $HOME helm && install -d -o 1001 -g 0 -m 775 $HOME
WORKDIR $HOME
USER 1001

FROM runtime AS ansible
# Python's images hold no bytecode, and user 1001 cannot write any. Each task starts a Python, which would
# compile the standard library again.
RUN python3 -c 'import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path("stdlib"), quiet=2)'
COPY --from=ansible-build /opt/kubefront /opt/kubefront
ENV HOME=/opt/ansible USER_NAME=ansible
RUN useradd --uid 1001 --gid 0 --home-dir $HOME ansible \
 && install -d -o 1001 -g 0 -m 775 $HOME $HOME/.ansible $HOME/.ansible/tmp \
 && mkdir /etc/ansible && printf '[defaults]\nroles_path = /opt/ansible/roles\n' > /etc/ansible/ansible.cfg
WORKDIR $HOME
USER 1001
