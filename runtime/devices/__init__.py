"""Device messages: which runs and triggers want one, and the outbox of what runs publish. No sockets."""
