// Package cloud is the driver's side of EC2: it makes each change exactly once, waits for
// it, and stays within the account's request limits. No SDK type leaves it.
package cloud

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/prometheus/client_golang/prometheus"
)

// Options configure a Client. The SDK's standard variables and files apply as well.
type Options struct {
	// Region overrides the SDK's own choice.
	Region string
	// Endpoint overrides EC2's address.
	Endpoint       string
	Version        string
	UserAgentExtra string
	// DebugLog logs each request and reply, without credentials.
	DebugLog bool
	// Metrics may be nil.
	Metrics           prometheus.Registerer
	DeprecatedMetrics bool
	// HTTPClient replaces the SDK's client for calls to EC2.
	HTTPClient *http.Client
}

// Client is safe for concurrent use. It runs nothing while nobody waits on it.
type Client struct {
	config  aws.Config
	ec2     *actions
	started time.Time
	pacers  pacers
	metrics *metrics

	volumes         *watcher[Volume]
	volumesByName   *watcher[[]Volume]
	instances       *watcher[Instance]
	snapshots       *watcher[Snapshot]
	snapshotsByName *watcher[[]Snapshot]
	modifications   *watcher[Modification]
	initializations *watcher[initialization]

	creations     ledger[creation]
	links         ledger[link]
	slots         ledger[slots]
	changes       ledger[time.Time]
	captures      ledger[capture]
	instanceTypes ledger[InstanceType]
	recent        recentChanges
}

// maxIdleConnections keeps a burst of calls from paying for a TLS handshake each.
const maxIdleConnections = 64

// New prepares a client without calling AWS, so bad credentials fail calls, not start-up.
func New(ctx context.Context, opts Options) (*Client, error) {
	transport := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConnsPerHost = maxIdleConnections
	})
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(opts.Region), config.WithHTTPClient(transport))
	if err != nil {
		return nil, fmt.Errorf("load the AWS configuration: %w", err)
	}
	if cfg.Region == "" {
		return nil, errors.New("the AWS region is unknown: set AWS_REGION")
	}
	c := &Client{config: cfg, started: time.Now(), ec2: actionsOf(ec2.NewFromConfig(cfg, opts.apply))}
	if c.metrics, err = newMetrics(opts.Metrics, opts.DeprecatedMetrics); err != nil {
		return nil, err
	}
	c.volumes = newWatcher(quickPoll, c.describeVolumes)
	c.volumesByName = newWatcher(quickPoll, c.describeVolumesByName)
	c.instances = newWatcher(quickPoll, c.describeInstances)
	c.snapshots = newWatcher(quickPoll, c.describeSnapshots)
	c.snapshotsByName = newWatcher(quickPoll, c.describeSnapshotsByName)
	c.modifications = newWatcher(slowPoll/2, c.describeModifications)
	c.initializations = newWatcher(5*slowPoll, c.describeInitializations)
	return c, nil
}

// Region is the region that the client calls.
func (c *Client) Region() string { return c.config.Region }

func (opts Options) apply(o *ec2.Options) {
	// Retries are ours: the SDK's would bypass the pacer and hide a lost reply.
	o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
	o.Credentials = labelledCredentials{o.Credentials}
	o.APIOptions = append(o.APIOptions, awsmiddleware.AddUserAgentKeyValue("ebs-plugin", opts.Version))
	if opts.UserAgentExtra != "" {
		o.APIOptions = append(o.APIOptions, awsmiddleware.AddUserAgentKey(opts.UserAgentExtra))
	}
	if opts.Endpoint != "" {
		o.BaseEndpoint = &opts.Endpoint
	}
	if opts.HTTPClient != nil {
		o.HTTPClient = opts.HTTPClient
	}
	if opts.DebugLog {
		o.ClientLogMode = aws.LogRequestWithBody | aws.LogResponseWithBody
		o.Logger = debugLogger{}
	}
}

// labelledCredentials marks a failure to get credentials, which the SDK gives no type.
type labelledCredentials struct{ aws.CredentialsProvider }

type credentialsError struct{ error }

func (p labelledCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := p.CredentialsProvider.Retrieve(ctx)
	if err != nil && ctx.Err() == nil {
		err = credentialsError{err}
	}
	return credentials, err
}
