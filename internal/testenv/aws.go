package testenv

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"testing"
)

// noEndpoint is a URL that Go's HTTP client refuses before it opens a socket.
// An empty AWS_ENDPOINT_URL would mean the real AWS.
const noEndpoint = "no-simulator://unset"

// AWS is an environment in which the AWS SDK reaches a simulator and nothing else.
type AWS struct {
	// Endpoint is the simulator's EC2 URL. If it is empty, every AWS call fails unsent.
	Endpoint string
	// IMDS is the URL of a simulated instance's metadata service. Empty disables IMDS.
	IMDS string
	// Region becomes AWS_REGION. Empty leaves that unset.
	Region string
}

// Vars returns the AWS variables alone, as KEY=value.
func (a AWS) Vars() []string {
	vars := []string{
		"AWS_ENDPOINT_URL=" + cmp.Or(a.Endpoint, noEndpoint),
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + cmp.Or(a.IMDS, noEndpoint),
		"AWS_ACCESS_KEY_ID=simulated",
		"AWS_SECRET_ACCESS_KEY=simulated",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
	if a.IMDS == "" {
		vars = append(vars, "AWS_EC2_METADATA_DISABLED=true")
	}
	if a.Region != "" {
		vars = append(vars, "AWS_REGION="+a.Region)
	}
	return vars
}

// Environ returns a child's whole environment: this process's own, less
// whatever could lead it to a real service, plus Vars and then extra.
func (a AWS) Environ(extra ...string) []string {
	env := slices.DeleteFunc(os.Environ(), leadsOutside)
	return slices.Concat(env, a.Vars(), []string{"KUBECONFIG=" + os.DevNull}, extra)
}

// Setenv gives this process the environment until the test ends. Like
// testing.T.Setenv, it cannot be used in a parallel test: see Apply.
func (a AWS) Setenv(tb testing.TB) {
	tb.Helper()
	for _, entry := range slices.Concat(os.Environ(), a.Vars()) {
		if leadsOutside(entry) {
			key, _, _ := strings.Cut(entry, "=")
			tb.Setenv(key, os.Getenv(key)) // Registers the restore.
		}
	}
	if err := a.Apply(); err != nil {
		tb.Fatal(err)
	}
}

// Apply gives this process the environment for good. It suits TestMain.
func (a AWS) Apply() error {
	for _, entry := range os.Environ() {
		if key, _, _ := strings.Cut(entry, "="); leadsOutside(entry) {
			if err := os.Unsetenv(key); err != nil {
				return err
			}
		}
	}
	for _, entry := range a.Vars() {
		key, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(key, value); err != nil {
			return err
		}
	}
	return nil
}

func leadsOutside(entry string) bool {
	key, _, _ := strings.Cut(strings.ToUpper(entry), "=")
	if slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}, key) {
		return true
	}
	return strings.HasPrefix(key, "AWS_") || strings.HasPrefix(key, "OTEL_") || strings.HasPrefix(key, "KUBERNETES_SERVICE_")
}
