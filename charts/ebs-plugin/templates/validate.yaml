{{- /* Checks that the schema cannot make, or cannot explain. Helm renders in reverse order of name, so this runs first. */}}

{{- if not (and .Values.monitoring .Values.controller.failover) }}
{{- fail "this chart's defaults are missing, as happens with --reuse-values on a release of aws-ebs-csi-driver: use --reset-then-reuse-values" }}
{{- end }}

{{- if not .Values.image.repository }}
{{- fail "image.repository is required: build the image, push it to your registry and name it here (docs/install.md)" }}
{{- end }}
{{- if hasSuffix "ebs-csi-driver/aws-ebs-csi-driver" .Values.image.repository }}
{{- fail "image.repository names aws-ebs-csi-driver's image, which does not take this chart's flags: set it, and image.tag, to your build of ebs-plugin" }}
{{- end }}

{{- $nodeSets := include "ebs.nodeSets" . | fromYaml }}
{{- range $name, $node := $nodeSets }}
{{- $values := merge (dict "node" $node) (omit $.Values "node") }}
{{- range $unsupported := $.Files.Get "files/unsupported-values.yaml" | fromYamlArray }}
{{- $value := $values }}
{{- range splitList "." $unsupported.path }}
{{- $value = index ($value | default dict) . }}
{{- end }}
{{- if not (or (kindIs "invalid" $value) (has $value (append ($unsupported.alsoAccepted | default list) $unsupported.default))) }}
{{- fail (printf "%s is not supported (%s): remove it, or leave it at %s" $unsupported.path $unsupported.reason (toJson $unsupported.default)) }}
{{- end }}
{{- end }}
{{- if not (or (kindIs "invalid" $node.volumeAttachLimit) (kindIs "invalid" $node.reservedVolumeAttachments)) }}
{{- fail (printf "%s has both volumeAttachLimit and reservedVolumeAttachments: set only one" $name) }}
{{- end }}
{{- if ne (pick $node "serviceAccount" "namespaceOverride" | toJson) (pick (get $nodeSets "ebs-csi-node") "serviceAccount" "namespaceOverride" | toJson) }}
{{- fail (printf "%s sets its own serviceAccount or namespaceOverride: all node DaemonSets share those under node" $name) }}
{{- end }}
{{- end }}

{{- range $key, $value := .Values.controller.extraVolumeTags }}
{{- if or (contains "," (print $key $value)) (contains "=" $key) }}
{{- fail (printf "controller.extraVolumeTags: %q cannot be passed in --extra-tags, which splits at commas and at the first =; use a tagSpecification parameter of the StorageClass" $key) }}
{{- end }}
{{- end }}

{{- if gt (int .Values.controller.replicaCount) 1 }}
{{- range $key, $sidecar := .Values.sidecars }}
{{- if not (dig "leaderElection" "enabled" true $sidecar) }}
{{- fail (printf "sidecars.%s.leaderElection.enabled is false, so every replica would act on each volume at once: turn it on, or set controller.replicaCount to 1" $key) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Helm deletes what the old chart had and this one lacks. */}}
{{- if and .Release.IsUpgrade .Values.node.enableWindows }}
{{- range (lookup "apps/v1" "DaemonSet" (include "ebs.nodeNamespace" .) "").items }}
{{- $annotations := .metadata.annotations | default dict }}
{{- if and
  (eq (get $annotations "meta.helm.sh/release-name") $.Release.Name)
  (ne (get $annotations "helm.sh/resource-policy") "keep")
  (eq (dig "spec" "template" "spec" "nodeSelector" "kubernetes.io/os" "" .) "windows")
  (dig "status" "desiredNumberScheduled" 0 .) }}
{{- fail (printf "this upgrade would remove DaemonSet %s, which serves %v Windows node(s), and ebs-plugin has no Windows plugin. Stay on aws-ebs-csi-driver, or set node.enableWindows=false to remove it" .metadata.name .status.desiredNumberScheduled) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* A claim that names a class which the sidecars cannot see gets a volume, and never binds to it. */}}
{{- if and .Release.IsUpgrade (hasPrefix "registry.k8s.io/" .Values.sidecars.provisioner.image.repository)
  (.Capabilities.APIVersions.Has "storage.k8s.io/v1beta1/VolumeAttributesClass")
  (not (.Capabilities.APIVersions.Has "storage.k8s.io/v1/VolumeAttributesClass")) }}
{{- range (lookup "storage.k8s.io/v1beta1" "VolumeAttributesClass" "" "").items }}
{{- if eq .driverName "ebs.csi.aws.com" }}
{{- fail (printf "VolumeAttributesClass %s is served only as v1beta1, which upstream's sidecars ignore, so new claims that name it would stay Pending. Upgrade to Kubernetes 1.34 first, or delete the class" .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
