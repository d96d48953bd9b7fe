"""The pages and what their forms do. `routes` says where each is."""
