"""Message passing. Every layer is called as `layer(graph, features)`, on any device."""
