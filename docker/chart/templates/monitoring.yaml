{{- if .Values.scrape }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "monitoringLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "labels" . | nindent 6 }}
  endpoints:
    - port: api
      {{- with .Values.scrapeKey }}
      authorization:
        credentials: { name: {{ $.Values.secret | quote }}, key: {{ . | quote }} }
      {{- end }}
      relabelings:  # the alerts look for "oodgate" in the job's name
        - { targetLabel: job, replacement: "oodgate-{{ .Release.Name }}" }
{{- end }}
{{- if .Values.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "monitoringLabels" . | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "{{ .Release.Name }}-dashboard"
  labels: {{- include "monitoringLabels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  oodgate.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
