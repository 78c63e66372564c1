apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "labels" . | nindent 4 }}
spec:
  selector: {{- include "labels" . | nindent 4 }}
  ports:
    {{- if .Values.classifier.container }}
    - { name: classifier, port: 80, targetPort: proxy }
    - { name: api, port: 8000, targetPort: api }
    {{- else }}
    - { name: api, port: 80, targetPort: api }
    {{- end }}
