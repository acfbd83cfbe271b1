CLUSTER_TOOLS := system kubernetes helm sidecars

.PHONY: e2e cluster

# CI=true makes a machine that cannot run a cluster a failure. One cluster runs at a time.
e2e: ## Run the suites on a real three-node cluster (needs root; RUN=regexp chooses tests)
	hack/install-tools.sh $(CLUSTER_TOOLS)
	CI=true go test -v -count=1 -p=1 -parallel=8 -timeout=30m -run='$(value RUN)' ./tests/e2e/...

cluster: ## Start the test cluster and leave it up until Ctrl-C (needs root)
	hack/install-tools.sh $(CLUSTER_TOOLS)
	go build -o bin/test/cluster ./tests/cluster/up
	bin/test/cluster
