"""Stand-ins for what left TVM with microTVM."""
