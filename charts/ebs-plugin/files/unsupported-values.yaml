# Values of the aws-ebs-csi-driver chart that this chart does not act on. Each is accepted only while it
# holds that chart's default, so that a copy of its values.yaml still installs.
- path: fullnameOverride
  default: ""
  reason: objects have fixed names
- path: a1CompatibilityDaemonSet
  default: false
  reason: there is no separate image for a1 instances
- path: helmTester.enabled
  default: true
  alsoAccepted: [false]
  reason: the chart has no test pod
- path: helmTester.image
  default: us-central1-docker.pkg.dev/k8s-staging-test-infra/images/kubekins-e2e:v20260817-81577dc432-master
  reason: the chart has no test pod
- path: controller.nameOverride
  default: ""
  reason: objects have fixed names
- path: controller.httpEndpoint
  default: ""
  reason: use controller.enableMetrics
- path: node.windowsHostProcess
  default: false
  reason: there is no Windows plugin
- path: node.probeDirVolume
  default: {emptyDir: {}}
  reason: the registrar is probed over HTTP and has no such volume
