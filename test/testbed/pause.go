package testbed

import "syscall"

// PauseNode stops node i of Apache Kafka as a long garbage collection would. Its
// connections stay open, and it leads no partition once its session has ended.
func (b *Broker) PauseNode(i int) error { return b.nodes[i].process.Signal(syscall.SIGSTOP) }

// ContinueNode undoes PauseNode.
func (b *Broker) ContinueNode(i int) error { return b.nodes[i].process.Signal(syscall.SIGCONT) }
