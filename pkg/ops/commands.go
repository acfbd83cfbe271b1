// Package ops holds the operator commands: doctor, explain, orphans and move.
package ops

import "github.com/spf13/cobra"

// Commands returns the operator commands, each with its own flags.
func Commands() []*cobra.Command {
	return nil
}
