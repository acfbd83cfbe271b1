package chart_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

type unsupportedValue struct {
	Path    string          `json:"path"`
	Default json.RawMessage `json:"default"`
	Reason  string          `json:"reason"`
}

func unsupportedValues(t *testing.T) []unsupportedValue {
	t.Helper()
	var list []unsupportedValue
	require.NoError(t, yaml.Unmarshal([]byte(readFile(t, chartDir+"/files/unsupported-values.yaml")), &list))
	require.NotEmpty(t, list)
	return list
}

func TestUnsupportedValuesPassOnlyAtTheirDefault(t *testing.T) {
	t.Parallel()
	var atDefault []string
	for _, value := range unsupportedValues(t) {
		atDefault = append(atDefault, fmt.Sprintf("--set-json=%s=%s", value.Path, value.Default))
		_, err := template(t, "--set="+value.Path+"=changed")
		require.ErrorContains(t, err, value.Path+" is not supported ("+value.Reason+")")
	}
	assert.Equal(t, render(t), render(t, atDefault...))
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	t.Parallel()
	for setting, message := range map[string]string{
		"image.repository=": "image.repository is required",
		"image.repository=public.ecr.aws/ebs-csi-driver/aws-ebs-csi-driver": "names aws-ebs-csi-driver's image",
		"controler.region=x":                                        "controler",
		"controller.replicas=3":                                     "replicas",
		"sidecars.provisioner.timeout=1m":                           "timeout",
		"additionalDaemonSets.big.volumeLimit=1":                    "volumeLimit",
		"additionalDaemonSets.big.windowsHostProcess=true":          "windowsHostProcess is not supported",
		"additionalDaemonSets.big.serviceAccount.name=other":        "ebs-csi-node-big sets its own serviceAccount",
		"controller.failover.mode=auto":                             "failover/mode",
		"controller.defaultFsType=ntfs":                             "defaultFsType",
		"controller.otelTracing.otelServiceName=x":                  "otelExporterEndpoint",
		`controller.extraVolumeTags.owners=a\,b`:                    `"owners" cannot be passed`,
		"node.kubeletPath=var/lib/kubelet":                          "kubeletPath",
		"node.volumeAttachLimit=0,node.reservedVolumeAttachments=0": "set only one",
		"sidecars.attacher.leaderElection.enabled=false":            "every replica would act",
		"storageClasses[0].name=x,storageClasses[0].typo=y":         "typo",
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			_, err := template(t, "--set="+setting)
			require.ErrorContains(t, err, message)
		})
	}
}

func TestHelmLint(t *testing.T) {
	t.Parallel()
	_, err := run(t, "helm", "lint", "--strict", "--kube-version=1.34.0", withImage, everything, chartDir)
	require.NoError(t, err)
}
