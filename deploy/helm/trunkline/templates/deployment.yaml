{{- if and (not .Values.secret.databaseUrl) (gt (int .Values.replicas) 1) }}
{{- fail "Several replicas need PostgreSQL. Set secret.databaseUrl." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "trunkline.name" . }}
  labels: {{- include "trunkline.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy: {type: Recreate}  # old nodes must stop before a new one migrates the database
  selector:
    matchLabels: {{- include "trunkline.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "trunkline.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: setup
          command: [trunkline, apply, /setup/setup.yaml]
          {{- include "trunkline.container" . | nindent 10 }}
      containers:
        - name: trunkline
          command: [trunkline, serve, --host, 0.0.0.0, --port, "8400", --workers, {{ .Values.workers | quote }}]
          {{- include "trunkline.container" . | nindent 10 }}
          ports:
            - {name: http, containerPort: 8400}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 150}
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
          # Not /healthz, which fails while the database is away. A restart would not help then.
          livenessProbe: {tcpSocket: {port: http}, periodSeconds: 20}
      volumes:
        - name: data
          {{- if .Values.secret.databaseUrl }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ include "trunkline.name" . }}}
          {{- end }}
        - name: tmp
          emptyDir: {}
        - name: secrets
          secret: {secretName: {{ .Values.secret.name | quote }}, defaultMode: 288}  # 0440
        - name: setup
          configMap: {name: {{ include "trunkline.name" . }}}
