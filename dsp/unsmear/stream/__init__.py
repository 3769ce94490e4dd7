"""The stages of a stream: what joins the front end, the burst finder, the engines and their supervisors."""
