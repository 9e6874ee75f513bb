"""What the roles share: config, specs, data formats, RPC plumbing and the policy runtime."""
