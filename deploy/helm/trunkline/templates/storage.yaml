apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "trunkline.name" . }}
  labels: {{- include "trunkline.labels" . | nindent 4 }}
data:
  setup.yaml: |
    settings: {public_url: "${PUBLIC_URL}"}
{{- if not .Values.secret.databaseUrl }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "trunkline.name" . }}
  labels: {{- include "trunkline.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size }}}
{{- end }}
