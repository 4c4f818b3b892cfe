"""The one block source: from chunks to blocks that are ready to multiply."""
