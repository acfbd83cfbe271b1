.PHONY: bench chaos

DRIVER ?= bin/ebs-plugin
HISTORIES ?= 20000
# 0 picks a new seed.
SEED ?= 0

bench: build ## Measure DRIVER (one path or several) on the simulator; RUN=regexp chooses workloads
	go run ./tests/bench -run '$(RUN)' -chart '$(CHART_FILE)' $(DRIVER)

chaos: ## Run HISTORIES random controller histories under faults, in virtual time
	go test ./tests/chaos/controller -count=1 -timeout 0 -v -run TestHistories -rapid.checks $(HISTORIES) -rapid.seed $(SEED)
