package cloud

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/klog/v2"
)

// VolumeType is an EBS volume type.
type VolumeType string

// The volume types. The last two exist on Snow devices only.
const (
	GP3      VolumeType = "gp3"
	GP2      VolumeType = "gp2"
	IO1      VolumeType = "io1"
	IO2      VolumeType = "io2"
	ST1      VolumeType = "st1"
	SC1      VolumeType = "sc1"
	Standard VolumeType = "standard"
	SBP1     VolumeType = "sbp1"
	SBG1     VolumeType = "sbg1"
)

type iopsRange struct{ least, most, perGiB int64 }

func (t VolumeType) iopsRange() iopsRange {
	switch t {
	case GP3:
		return iopsRange{least: 3000, most: 80_000, perGiB: 500}
	case IO1:
		return iopsRange{least: 100, most: 64_000, perGiB: 50}
	case IO2:
		return iopsRange{least: 100, most: 256_000, perGiB: 1000}
	default:
		return iopsRange{}
	}
}

// TakesIOPS reports whether IOPS can be chosen for the type.
func (t VolumeType) TakesIOPS() bool { return t.iopsRange().most > 0 }

// MinIOPS is the least that can be chosen for the type.
func (t VolumeType) MinIOPS() int64 { return t.iopsRange().least }

// ClampIOPS lifts the wanted IOPS to the type's minimum, then cuts them to its maximum and
// to what the size allows. It gives 0 for a type that takes no IOPS.
func (t VolumeType) ClampIOPS(wanted int64, sizeGiB int32) int32 {
	r := t.iopsRange()
	iops := min(max(wanted, r.least), r.most, max(r.perGiB*int64(sizeGiB), r.least))
	return int32(iops) //nolint:gosec // At most r.most.
}

var statedMaximum = regexp.MustCompile(`(?i)maximum is (\d+)\b|\b(\d+)K IOPS`)

// withinLocalIOPS sends a request, and sends it again with fewer IOPS if EC2 refuses with
// a maximum below the documented one, as it does on Outposts and in Local Zones.
func withinLocalIOPS[T any](ctx context.Context, iops int32, send func(iops int32) (T, error)) (T, error) {
	out, err := send(iops)
	var refusal *APIError
	if !errors.Is(err, ErrInvalid) || !errors.As(err, &refusal) {
		return out, err
	}
	message := strings.ToLower(refusal.Message)
	match := statedMaximum.FindStringSubmatch(message)
	if match == nil || !strings.Contains(message, "iops") || strings.Contains(message, "ratio of") || strings.Contains(message, "throughput") {
		return out, err
	}
	digits := match[1]
	if digits == "" {
		digits = match[2] + "000"
	}
	most, parseErr := strconv.ParseInt(digits, 10, 32)
	if parseErr != nil || most < GP3.MinIOPS() || int32(most) >= iops {
		return out, err
	}
	klog.FromContext(ctx).Info("Warning: IOPS lowered to the maximum that EC2 allows here", "wanted", iops, "iops", most)
	return send(int32(most))
}
