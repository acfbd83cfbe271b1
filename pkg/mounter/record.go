package mounter

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	recordAttribute = "trusted.ebs-plugin.device"
	recordSuffix    = ".ebs-plugin-device"
)

// record tells Unstage which device to check once the mount table no longer does.
//
// While a volume is staged, the record is an extended attribute of the folder under the mount. It becomes a
// file beside that folder only during Unstage, because a file that another driver left behind would keep the
// kubelet from removing the parent folder. Neither is synced: a reboot releases every device.
type record struct {
	Path        string       `json:"path"`
	Number      deviceNumber `json:"number"`
	Incarnation string       `json:"incarnation"`
	Block       bool         `json:"block,omitempty"`
}

func (m *Mounter) recordOf(dev device) record {
	return record{Path: dev.path, Number: dev.number, Incarnation: m.sys.incarnation(dev.number)}
}

func recordFile(stagingPath string) string {
	return filepath.Clean(stagingPath) + recordSuffix
}

func (r record) saveOnFolder(stagingPath string) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return unix.Setxattr(stagingPath, recordAttribute, encoded, 0)
}

// saveBesideFolder stores the record as the target of a symbolic link. That is made in one step, so a kill
// cannot leave half a record.
func (r record) saveBesideFolder(stagingPath string) error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := removeRecordFile(stagingPath); err != nil {
		return err
	}
	if err := os.Symlink(string(encoded), recordFile(stagingPath)); err != nil {
		return fmt.Errorf("recording the staged device: %w", err)
	}
	return nil
}

func recordOnFolder(stagingPath string) (record, bool) {
	encoded := make([]byte, 1024)
	length, err := unix.Getxattr(stagingPath, recordAttribute, encoded)
	if err != nil {
		return record{}, false
	}
	return decodeRecord(encoded[:length])
}

func recordBesideFolder(stagingPath string) (record, bool) {
	encoded, err := os.Readlink(recordFile(stagingPath))
	if err != nil {
		return record{}, false
	}
	return decodeRecord([]byte(encoded))
}

func decodeRecord(encoded []byte) (record, bool) {
	var decoded record
	err := json.Unmarshal(encoded, &decoded)
	return decoded, err == nil
}

func removeRecordFile(stagingPath string) error {
	if err := os.Remove(recordFile(stagingPath)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
