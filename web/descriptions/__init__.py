"""OpenAPI and AsyncAPI documents, written from the routes, the events and the user's workflows."""
