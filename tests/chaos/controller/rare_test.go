package controller

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ebs-plugin/ebs-plugin/internal/ec2sim"
)

// TestRareHistories plays histories that the random ones reach too seldom.
func TestRareHistories(t *testing.T) {
	for name, h := range map[string]history{
		"a restart during a modification whose targets show before it does": {
			Timing:     ec2sim.Timing{Mutation: 240 * ms, Read: 80 * ms, ReadLag: 2 * time.Second, Modify: 8 * time.Second},
			Quirks:     ec2sim.Quirks{EarlyTargets: true},
			Streaks:    []ec2sim.Rule{{Action: "DescribeVolumesModifications", StaleBy: slack}},
			Claims:     []claim{{Steps: []step{{Kind: expand, Pause: 11 * time.Second}}}},
			KillsAfter: []int{2},
			Calm:       time.Minute,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if found := play(h, counts{}); found != nil {
					t.Fatal(found.story)
				}
			})
		})
	}
}
