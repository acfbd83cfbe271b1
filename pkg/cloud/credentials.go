package cloud

import (
	"context"
	"strings"
	"time"
)

// credentialsTimeout ends the wait for an instance role on a machine that is no instance.
const credentialsTimeout = 20 * time.Second

// CredentialSource gets the credentials, and says in words where they came from.
func (c *Client) CredentialSource(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	credentials, err := c.config.Credentials.Retrieve(ctx)
	if err != nil {
		return "", failf(ErrDenied, "no AWS credentials were found: %w", err)
	}
	provider, file, _ := strings.Cut(credentials.Source, ": ")
	switch provider {
	case "EnvConfigCredentials":
		return "an access key in the environment", nil
	case "SharedConfigCredentials":
		return "an access key in " + file, nil
	case "WebIdentityCredentials":
		return "a role assumed with a web identity token (IRSA)", nil
	case "CredentialsEndpointProvider":
		return "the container credentials endpoint (EKS Pod Identity)", nil
	case "EC2RoleProvider":
		return "the instance's role", nil
	case "AssumeRoleProvider":
		return "a role that the profile assumes", nil
	case "SSOProvider":
		return "IAM Identity Center", nil
	case "ProcessProvider":
		return "the profile's credential_process", nil
	}
	return credentials.Source, nil
}
