"""Identify a walking Go2 from its joint and IMU logs."""
