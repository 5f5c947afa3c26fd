// Package bnxt is the codec of the simulated Broadcom adapters. It answers
// commands as the bnxt_re driver of Linux 6.12 does, and shares no declaration
// with bnxtdv, so that a mistake in one cannot hide in the other.
//
// Providers before rdma-core 50 know no epoch, toggle or MSN table. Their
// doorbells lack the valid bit, and only such doorbells are excused from those.
//
// In bench mode doorbells overwrite one another, so the codec finds WQEs by
// their first word and clears those that it has read. Nothing may post while the
// device runs then, and a CQ's overrun goes unnoticed.
package bnxt
