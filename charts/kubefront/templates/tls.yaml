{{- if not .Values.tls.secretName }}
{{- $name := include "kubefront.name" . }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $hosts := concat (list $name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) "localhost" "127.0.0.1") .Values.tls.hosts | uniq }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "kubefront.tlsSecret" .) }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ include "kubefront.tlsSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "kubefront.labels" . | nindent 4 }}
  annotations:
    kubefront/hosts: {{ join "," $hosts | quote }}
data:
  {{- if eq (dig "metadata" "annotations" "kubefront/hosts" "" $old) (join "," $hosts) }}
  {{- toYaml $old.data | nindent 2 }}
  {{- else }}
  {{- $addresses := list }}
  {{- $names := list }}
  {{- range $hosts }}
  {{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end }}
  {{- end }}
  {{- $ca := genCA "kubefront-ca" 3650 }}
  {{- $certificate := genSignedCert $name $addresses $names 3650 $ca }}
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
  {{- end }}
{{- end }}
