# The chart's values for the test cluster: its images, its simulator, and leases that outlast a stall.
image: {repository: localhost/ebs-plugin, tag: test, pullPolicy: Never}
defaultStorageClass: {enabled: true}
controller:
  region: "{{.Region}}"
  k8sTagClusterId: "{{.ID}}"
  {{- with .ControllerNode}}
  nodeSelector: {kubernetes.io/hostname: "{{.}}"}
  {{- end}}
  env: {{.ControllerEnv}}
node:
  env: {{.NodeEnv}}
sidecars:
  provisioner:
    image: {repository: localhost/csi-provisioner, tag: test}
    leaderElection: &lease {leaseDuration: 40s, renewDeadline: 30s, retryPeriod: 2s}
    additionalArgs: &release [--feature-gates=ReleaseLeaderElectionOnExit=true]
  attacher:
    image: {repository: localhost/attacher, tag: test}
    leaderElection: *lease
    additionalArgs: *release
  resizer:
    image: {repository: localhost/csi-resizer, tag: test}
    leaderElection: *lease
    additionalArgs: *release
  snapshotter:
    image: {repository: localhost/csi-snapshotter, tag: test}
    leaderElection: *lease
    additionalArgs: *release
  livenessProbe:
    image: {repository: localhost/livenessprobe, tag: test}
  nodeDriverRegistrar:
    image: {repository: localhost/csi-node-driver-registrar, tag: test}
