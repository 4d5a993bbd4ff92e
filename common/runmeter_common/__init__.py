"""What job hosts and servers share: settings, the HTTP and Kafka clients, and formatting."""
