"""What can be measured in a world: poses, forces, rays and sensors."""
