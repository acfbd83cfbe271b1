.PHONY: bench-failover bench-failover-memory

bench-failover: ## Time a dead node's pod running again, with failover on and off (needs root; ARGS=-help)
	hack/install-tools.sh $(CLUSTER_TOOLS)
	go run ./tests/bench/failover $(ARGS) recovery

bench-failover-memory: ## Measure failover's and the pre-stop hook's memory with 5,000 nodes
	hack/install-tools.sh kubernetes
	go run ./tests/bench/failover $(ARGS) memory
