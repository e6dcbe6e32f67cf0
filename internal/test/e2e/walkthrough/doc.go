// Package walkthrough runs the commands of docs/walkthrough.md, and tests nimbo dev --with-storm. It needs Linux.
//
// NIMBO_TEST_BINARY names a nimbo to use in place of this tree's. NIMBO_TEST_DIR names a clone or an unpacked archive, whose own
// page then runs there. Both are absolute paths.
package walkthrough
