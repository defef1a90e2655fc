"""The scorer and the learner. They have no socket, file or wall clock."""
