package cloud

import "regexp"

// A Snow device puts "s." before the IDs that it issues.
var resourceID = regexp.MustCompile(`^(?:s\.)?(vol-|i-|snap-)[0-9a-zA-Z]+$`)

// wellFormed reports whether EC2 could have issued the ID. One that it could not names
// nothing, and is never sent.
func wellFormed(id, prefix string) bool {
	match := resourceID.FindStringSubmatch(id)
	return len(id) <= 64 && match != nil && match[1] == prefix
}

// IsVolumeID reports whether EC2 could have issued the ID for a volume.
func IsVolumeID(id string) bool { return wellFormed(id, "vol-") }

// IsSnapshotID reports whether EC2 could have issued the ID for a snapshot.
func IsSnapshotID(id string) bool { return wellFormed(id, "snap-") }
