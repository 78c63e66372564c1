{{- define "labels" -}}
app.kubernetes.io/name: oodgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kind" -}}
{{ ternary "StatefulSet" "Deployment" .Values.volume.enabled }}
{{- end }}

{{- define "monitoringLabels" -}}
{{ include "labels" . }}
{{- with .Values.monitoringLabels }}
{{ toYaml . }}
{{- end }}
{{- end }}
