//! What other programs' TLS libraries make of the mesh's certificates.

mod forgeries;
mod organisation;
