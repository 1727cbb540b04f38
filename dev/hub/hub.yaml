# A JupyterHub for any one namespace of the local cluster. Anyone can log in, with any password.
# It needs a Secret `hub` with two tokens: `sublet` for the operator, and `admin` for the tests.
apiVersion: v1
kind: ConfigMap
metadata: {name: hub}
data:
  jupyterhub_config.py: |
    import os

    import kubespawner

    c.JupyterHub.authenticator_class = "dummy"
    c.Authenticator.allow_all = True
    c.JupyterHub.allow_named_servers = True
    c.JupyterHub.hub_ip = "0.0.0.0"
    c.JupyterHub.hub_connect_ip = "127.0.0.1"  # for the proxy, which is in this pod
    c.Spawner.hub_connect_url = "http://hub:8081"

    c.JupyterHub.services = [
        {"name": "sublet", "api_token": os.environ["TOKEN_sublet"]},
        {"name": "admin", "api_token": os.environ["TOKEN_admin"]},
    ]
    c.JupyterHub.load_roles = [
        {"name": "sublet", "services": ["sublet"], "scopes": ["admin:servers"]},
        {"name": "admin", "services": ["admin"]},
    ]

    c.KubeSpawner.image = "sublet/singleuser:dev"
    c.KubeSpawner.http_timeout = 120  # a small machine starts JupyterLab slowly
    c.KubeSpawner.storage_pvc_ensure = True
    c.KubeSpawner.storage_capacity = "1Gi"
    c.KubeSpawner.storage_access_modes = ["ReadWriteMany"]
    c.KubeSpawner.pvc_name_template = "claim-{username}"
    c.KubeSpawner.volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": "{pvc_name}"}}]
    c.KubeSpawner.volume_mounts = [{"name": "home", "mountPath": "/home/jovyan"}]
    c.KubeSpawner.profile_list = [
        {"display_name": "No GPU", "slug": "cpu", "default": True},
        {
            "display_name": "2 GPUs",
            "slug": "gpu",
            "kubespawner_override": {
                "extra_resource_limits": {"nvidia.com/gpu": "2"},
                "environment": {"PROFILE": "gpu"},
            },
        },
    ]

    # The user "form" gets a form that changes the spawner itself, as many Hubs' forms do. The Hub does not store that.
    def apply_form(form, spawner):
        spawner.image = form["image"][0]
        spawner.extra_resource_limits = {"nvidia.com/gpu": form["gpus"][0]}
        spawner.environment = {"DATASET": form["dataset"][0]}
        spawner.priority_class_name = form["priority"][0]
        return {}

    class Spawner(kubespawner.KubeSpawner):
        def __init__(self, **options):
            super().__init__(**options)
            if self.user.name == "form":
                self.profile_list, self.image, self.options_from_form = [], "sublet/busybox:dev", apply_form
                fields = ("image", "gpus", "dataset", "priority")
                self.options_form = "".join(f'<label>{name} <input name="{name}"></label>' for name in fields)

    c.JupyterHub.spawner_class = Spawner
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: hub}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: hub}
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: hub}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hub}
subjects:
  - {kind: ServiceAccount, name: hub}
---
apiVersion: v1
kind: Service
metadata: {name: hub}
spec:
  selector: {app: hub}
  ports:
    - {name: proxy, port: 8000}
    - {name: api, port: 8081}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: hub}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: hub}
  template:
    metadata:
      labels: {app: hub}
    spec:
      serviceAccountName: hub
      terminationGracePeriodSeconds: 5
      containers:
        - name: hub
          image: sublet/hub:dev
          envFrom:
            - {prefix: TOKEN_, secretRef: {name: hub}}
          ports:
            - {name: proxy, containerPort: 8000}
            - {name: api, containerPort: 8081}
          # Through the proxy, so that both are up.
          readinessProbe:
            httpGet: {path: /hub/health, port: proxy}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 30
          volumeMounts:
            - {name: config, mountPath: /etc/jupyterhub}
      volumes:
        - name: config
          configMap: {name: hub}
