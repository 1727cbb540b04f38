# A stock JupyterHub with KubeSpawner, for the local cluster. The configuration is in ../hub.yaml.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

# The Python port of this proxy leaves a browser's WebSocket open when its server has gone, so tabs would not reconnect.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends node-configurable-http-proxy \
 && rm -rf /var/lib/apt/lists/*

COPY requirements.txt /tmp/
RUN pip install --no-cache-dir --no-deps --requirement /tmp/requirements.txt \
 && python -c "import compileall, os; compileall.compile_dir(os.path.dirname(os.__file__), quiet=2)" \
 && useradd --uid 1000 --gid users --create-home hub

USER 1000
ENV HOME=/home/hub
WORKDIR /home/hub
EXPOSE 8000 8081
CMD ["jupyterhub", "--config=/etc/jupyterhub/jupyterhub_config.py"]
