package testenv_test

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ebs-plugin/ebs-plugin/internal/testenv"
)

func TestInheritedSettingsAreDropped(t *testing.T) {
	for _, key := range []string{"AWS_PROFILE", "AWS_CA_BUNDLE", "AWS_EC2_ENDPOINT", "AWS_ENDPOINT_URL", "https_proxy", "HTTP_PROXY"} {
		t.Setenv(key, "inherited")
	}
	t.Setenv("GOPROXY", "kept")
	env := testenv.AWS{Endpoint: "http://simulator.invalid"}
	check := func(tb testing.TB, environ []string) {
		tb.Helper()
		assert.NotContains(tb, strings.Join(environ, "\n"), "=inherited")
		assert.Subset(tb, environ, []string{"GOPROXY=kept", "AWS_ENDPOINT_URL=" + env.Endpoint, "AWS_EC2_METADATA_DISABLED=true"})
	}
	check(t, env.Environ())
	t.Run("in this process", func(t *testing.T) {
		env.Setenv(t)
		check(t, os.Environ())
	})
	assert.Equal(t, "inherited", os.Getenv("AWS_PROFILE"))
}

func TestNoEndpointMeansNoConnection(t *testing.T) {
	testenv.AWS{}.Setenv(t)
	for _, key := range []string{"AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"} {
		address, err := url.Parse(os.Getenv(key))
		require.NoError(t, err)
		assert.NotContains(t, []string{"", "http", "https"}, address.Scheme)
	}
}

// verdict records how a test would have ended.
type verdict struct {
	testing.TB
	text string
}

func (v *verdict) Skipf(format string, args ...any) { v.text = "skip: " + fmt.Sprintf(format, args...) }
func (v *verdict) Fatalf(format string, args ...any) {
	v.text = "fail: " + fmt.Sprintf(format, args...)
}

func TestAMissingToolSkipsButFailsInCI(t *testing.T) {
	for ci, want := range map[string]string{"": "^skip: .*no-such-tool", "true": "^fail: .*no-such-tool"} {
		t.Setenv("CI", ci)
		v := &verdict{TB: t}
		testenv.NeedTool(v, "no-such-tool")
		assert.Regexp(t, want, v.text)
	}
}
