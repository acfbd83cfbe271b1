package controlplane_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ebs-plugin/ebs-plugin/tests/cluster/controlplane"
)

func TestOnlyTheAdministratorHasRightsUntilStop(t *testing.T) {
	cp := controlplane.Start(t)

	_, err := cp.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	_, err = cp.User(t, "system:serviceaccount:default:nobody").Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	require.True(t, apierrors.IsForbidden(err), "got %v", err)

	cp.Stop()
	_, err = cp.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	require.ErrorContains(t, err, "connection refused")
	require.NoFileExists(t, cp.Kubeconfig)
}
