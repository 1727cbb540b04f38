apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
spec:
  # All serve the webhook, and the one that holds the Lease acts.
  replicas: {{ ternary .Values.replicas 1 (hasKey .Values "replicas") }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "sublet.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sublet.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "sublet.config" . | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "sublet.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "sublet.labels" . | nindent 14 }}
      containers:
        - name: operator
          {{- include "sublet.container" . | nindent 10 }}
          args:
            - operator
            - --config=/etc/sublet/config.yaml
            - "--policy={{ .Release.Namespace }}/{{ .Release.Name }}-policy"
            - "--lease={{ .Release.Namespace }}/{{ .Release.Name }}"
            {{- range .Values.namespaces }}
            - "--only-namespace={{ . }}"
            {{- end }}
            - --metrics-port=9090
            - --log-format={{ .Values.logFormat | default "text" }}
            - "--webhook-configuration={{ .Release.Name }}"
            - "--workload-registry={{ include "sublet.workloadRegistry" . }}"
            - "--workload-tag={{ include "sublet.workloadTag" . }}"
            - "--storage-image={{ include "sublet.registry" . }}/operator:{{ include "sublet.tag" . }}"
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: health, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          # A drain evicts this pod and the node's notebooks together. It must answer for them until the Service has
          # dropped it, because an eviction that the webhook does not answer goes ahead with no save.
          lifecycle:
            preStop: {sleep: {seconds: 3}}
          startupProbe:
            httpGet: {path: /readyz, port: webhook, scheme: HTTPS}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: webhook, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            periodSeconds: 20
