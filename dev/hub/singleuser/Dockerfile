# The stock JupyterLab that the local cluster's JupyterHub starts. It holds nothing of Sublet's.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

COPY requirements.txt /tmp/
RUN pip install --no-cache-dir --no-deps --requirement /tmp/requirements.txt \
 && python -c "import compileall, os; compileall.compile_dir(os.path.dirname(os.__file__), quiet=2)" \
 && useradd --uid 1000 --gid users --create-home --shell /bin/bash jovyan

# Some images keep their configuration in a folder of their own, which must still apply after a loan.
RUN mkdir /opt/jupyter \
 && echo "import os; os.environ['CONFIGURED_BY'] = 'the image'" > /opt/jupyter/jupyter_server_config.py

USER 1000
ENV HOME=/home/jovyan SHELL=/bin/bash JUPYTER_CONFIG_PATH=/opt/jupyter
WORKDIR /home/jovyan
EXPOSE 8888
CMD ["jupyterhub-singleuser"]
