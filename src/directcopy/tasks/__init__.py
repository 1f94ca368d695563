"""A folder for each job, with its arithmetic, its result and its public function."""
