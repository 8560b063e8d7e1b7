apiVersion: v1
kind: Service
metadata:
  name: {{ include "trunkline.name" . }}
  labels: {{- include "trunkline.labels" . | nindent 4 }}
spec:
  selector: {{- include "trunkline.labels" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- if .Values.ingress.enabled }}
{{- $host := (urlParse (include "trunkline.publicUrl" .)).hostname }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "trunkline.name" . }}
  labels: {{- include "trunkline.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ $host | quote }}], secretName: {{ . | quote }}}
  {{- end }}
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "trunkline.name" . }}, port: {name: http}}
{{- end }}
