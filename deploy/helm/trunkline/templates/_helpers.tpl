{{- define "trunkline.name" -}}
{{ ternary .Release.Name (printf "%s-trunkline" .Release.Name) (contains "trunkline" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "trunkline.labels" -}}
app.kubernetes.io/name: trunkline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "trunkline.publicUrl" -}}
{{ required "Set publicUrl to the address that people use." .Values.publicUrl }}
{{- end }}

{{/* What the container that applies the settings shares with the one that serves. */}}
{{- define "trunkline.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
env:
  - {name: TRUNKLINE_DATA_DIR, value: /data}
  - {name: TRUNKLINE_LOG_FORMAT, value: json}
  - {name: HOME, value: /tmp}
  - {name: PUBLIC_URL, value: {{ include "trunkline.publicUrl" . | quote }}}
  - {name: TRUNKLINE_SECRET_KEY_FILE, value: "/secrets/{{ .Values.secret.secretKey }}"}
  {{- with .Values.secret.databaseUrl }}
  - {name: TRUNKLINE_DATABASE_URL_FILE, value: "/secrets/{{ . }}"}
  {{- end }}
  {{- with .Values.secret.metricsToken }}
  - {name: TRUNKLINE_METRICS_TOKEN_FILE, value: "/secrets/{{ . }}"}
  {{- end }}
  {{- range $name, $value := .Values.env }}
  - {name: {{ $name | quote }}, value: {{ $value | quote }}}
  {{- end }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
resources: {{ toJson .Values.resources }}
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: tmp, mountPath: /tmp}
  - {name: secrets, mountPath: /secrets, readOnly: true}
  - {name: setup, mountPath: /setup, readOnly: true}
{{- end }}
