"""gRPC plumbing: channels, servers, the token, the evolver's client and streams to peers."""
