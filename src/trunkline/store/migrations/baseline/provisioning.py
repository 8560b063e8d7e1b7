"""The first tables of `provisioning`."""

import sqlalchemy as sa
from alembic import op


def create() -> None:
    op.create_table(
        "imports",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("added", sa.JSON(), nullable=False),
        sa.Column("outcomes", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("imports_pk")),
    )
    op.create_table(
        "import_uploads",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("person_id", sa.Text(), nullable=False),
        sa.Column("source", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["person_id"],
            ["people.id"],
            name=op.f("import_uploads_person_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("import_uploads_pk")),
    )
    op.create_index(
        op.f("import_uploads_person_id_ix"), "import_uploads", ["person_id"], unique=False
    )
    op.create_table(
        "access_reviews",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("had", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("access_reviews_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", name=op.f("access_reviews_pk")),
    )
    op.create_index(
        op.f("access_reviews_connector_id_ix"), "access_reviews", ["connector_id"], unique=False
    )
    op.create_table(
        "imported_connectors",
        sa.Column("connector_id", sa.Text(), nullable=False),
        sa.Column("import_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["connector_id"],
            ["connectors.id"],
            name=op.f("imported_connectors_connector_id_fk"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["import_id"],
            ["imports.id"],
            name=op.f("imported_connectors_import_id_fk"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("connector_id", name=op.f("imported_connectors_pk")),
    )
    op.create_index(
        op.f("imported_connectors_connector_id_ix"),
        "imported_connectors",
        ["connector_id"],
        unique=False,
    )
    op.create_index(
        op.f("imported_connectors_import_id_ix"), "imported_connectors", ["import_id"], unique=False
    )
