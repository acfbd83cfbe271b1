package cloud

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"
)

// The kinds of failure. Test for them with errors.Is.
var (
	// ErrNotFound: the volume, instance or snapshot does not exist.
	ErrNotFound = errors.New("not found")
	// ErrInvalid: EC2 will never accept the request as it stands.
	ErrInvalid = errors.New("invalid request")
	// ErrNameTaken: the name belongs to a volume or snapshot that differs from the request.
	ErrNameTaken = errors.New("name taken")
	// ErrWrongState: something else must change first, such as another attachment.
	ErrWrongState = errors.New("wrong state")
	// ErrExhausted: no capacity, quota or slot is left.
	ErrExhausted = errors.New("exhausted")
	// ErrDenied: the credentials are missing, wrong or not permitted.
	ErrDenied = errors.New("denied")
	// ErrUnavailable: EC2 gave no usable answer.
	ErrUnavailable = errors.New("unavailable")
	// ErrUnfinished: a volume or snapshot may exist, so the request must be repeated.
	ErrUnfinished = errors.New("unfinished")
)

// kindError gives a message a kind without adding the kind's words to it.
type kindError struct {
	error
	kind error
}

func (e kindError) Unwrap() []error { return []error{e.kind, e.error} }

func failf(kind error, format string, args ...any) error {
	return kindError{fmt.Errorf(format, args...), kind}
}

// APIError is a failed EC2 call. Code is empty when EC2 did not answer.
type APIError struct {
	Action    string
	Code      string
	Message   string
	RequestID string

	kind   error
	advice string
}

func (e *APIError) Error() string {
	text := "EC2 " + e.Action + ": "
	if e.Code != "" {
		text += e.Code + ": "
	}
	text += strings.TrimSuffix(e.Message, ".")
	if e.RequestID != "" {
		text += " (request ID " + e.RequestID + ")"
	}
	if e.advice != "" {
		text += "; " + e.advice
	}
	return text
}

// Unwrap returns the kind of failure, or nil for a code that the driver does not know.
func (e *APIError) Unwrap() error { return e.kind }

const checkRoleAdvice = "check the controller's IAM role, or its access key"

func newAPIError(action string, err error) *APIError {
	e := &APIError{Action: action, Message: err.Error()}
	var operation *smithy.OperationError
	if errors.As(err, &operation) {
		e.Message = operation.Err.Error()
	}
	// Tested first: this error may wrap a reply from STS or IMDS, which is not EC2's.
	if errors.As(err, new(credentialsError)) {
		e.kind, e.advice = ErrDenied, checkRoleAdvice
		return e
	}
	if errors.As(err, new(smithy.InvalidParamsError)) {
		e.kind = ErrInvalid
		return e
	}
	var response *awshttp.ResponseError
	var reply smithy.APIError
	if errors.As(err, &response) && errors.As(err, &reply) {
		e.Code, e.Message, e.RequestID = reply.ErrorCode(), reply.ErrorMessage(), response.ServiceRequestID()
		e.advice, e.kind = meaningOf(action, e.Code)
		if e.kind != nil || response.HTTPStatusCode() < http.StatusInternalServerError {
			return e
		}
	}
	e.kind, e.advice = ErrUnavailable, "if this lasts, check the network path to EC2 and AWS's health"
	return e
}

// meaningOf is the one place that knows what EC2's error codes mean.
func meaningOf(action, code string) (advice string, kind error) {
	switch code {
	case "InvalidVolume.NotFound", "InvalidInstanceID.NotFound", "InvalidSnapshot.NotFound",
		"InvalidVolumeID.Malformed", "InvalidInstanceID.Malformed", "InvalidSnapshotID.Malformed":
		return "check the ID and the region", ErrNotFound
	case "InvalidParameter", "InvalidParameterValue", "InvalidParameterCombination", "MissingParameter",
		"UnknownVolumeType", "InvalidZone.NotFound", "TagLimitExceeded", "InvalidInstanceType":
		return "correct the request or its class", ErrInvalid
	case "VolumeInUse", "IncorrectState", "IncorrectInstanceState", "IncorrectModificationState",
		"InvalidVolume.ZoneMismatch", "InvalidVolumeID.ZoneMismatch", "InvalidSnapshot.InUse",
		"SnapshotLocked", "UnsupportedOperationException", "OperationNotPermitted":
		return "", ErrWrongState
	case "CustomerKeyHasBeenRevoked":
		return "enable the volume's KMS key and let the controller's role use it", ErrWrongState
	case "InsufficientVolumeCapacity", "VolumeTypeNotAvailableInZone":
		return "use another zone or volume type", ErrExhausted
	case "AttachmentLimitExceeded":
		return "move the pod to a node with a free slot, and check the node's --reserved-volume-attachments", ErrExhausted
	case "VolumeLimitExceeded", "MaxIOPSLimitExceeded", "VolumeModificationSizeLimitExceeded", "SnapshotLimitExceeded":
		return "raise the account's EBS quota, or delete what is unused", ErrExhausted
	case "CopyVolumesLimitExceeded", "ConcurrentSnapshotLimitExceeded", "PendingSnapshotLimitExceeded",
		"SnapshotCreationPerVolumeRateExceeded":
		return "a retry works once earlier ones have finished", ErrExhausted
	case "VolumeModificationRateExceeded":
		return "EBS allows four changes in 24 hours, so a retry works once the oldest of them is a day old", ErrExhausted
	case "UnauthorizedOperation":
		return "allow ec2:" + action + " in the controller's IAM policy, and check the policy's tag conditions", ErrDenied
	case "AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "ExpiredToken", "RequestExpired":
		return checkRoleAdvice, ErrDenied
	case "ConcurrentTagAccess":
		return "", ErrUnavailable
	}
	return "", nil
}

// hasCode reports whether EC2 answered with one of the codes.
func hasCode(err error, codes ...string) bool {
	var e *APIError
	if errors.As(err, &e) {
		for _, code := range codes {
			if e.Code == code {
				return true
			}
		}
	}
	return false
}

// says reports whether EC2 answered with a code that only its message tells apart.
func says(err error, code, phrase string) bool {
	var e *APIError
	return errors.As(err, &e) && e.Code == code && strings.Contains(e.Message, phrase)
}
