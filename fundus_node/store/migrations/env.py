from alembic import context

from fundus_node.store.schema import metadata

# The caller holds the transaction, so a migration happens whole or not at all.
context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
)
context.run_migrations()
