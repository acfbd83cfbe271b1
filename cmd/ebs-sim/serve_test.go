package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestServeAnswersAtTheEndpointThatItPrints(t *testing.T) {
	printed, out := io.Pipe()
	cmd := newRootCommand()
	cmd.SetArgs([]string{"serve", "--instant", "--instances=3"})
	cmd.SetOut(out)
	cmd.SetErr(io.Discard)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		defer out.Close()
		ended <- cmd.ExecuteContext(ctx)
	}()

	endpoint, found := "", false
	for lines := bufio.NewScanner(printed); !found && lines.Scan(); {
		endpoint, found = strings.CutPrefix(lines.Text(), "export AWS_ENDPOINT_URL=")
	}
	defer stop()
	require.True(t, found)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint+"/?Action=DescribeInstances", nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, 3, strings.Count(string(body), "<instanceId>"))

	stop()
	require.NoError(t, <-ended)
}

func TestServeRefusesBadFlags(t *testing.T) {
	for flag, cause := range map[string]string{
		"--fault-rate=2": "--fault-rate", "--instances=-1": "--instances", "--bucket-scale=-1": "--bucket-scale", "--policy=absent.json": "absent.json",
	} {
		cmd := newRootCommand()
		cmd.SetArgs([]string{"serve", flag})
		cmd.SetErr(io.Discard)
		require.ErrorContains(t, cmd.ExecuteContext(t.Context()), cause)
	}
}
