"""What a static pod needs beyond being observed. None of it is loaded until a member is changed."""
