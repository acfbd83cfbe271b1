// Package node tests the built plugin's node service on loop devices, and kills it at random points.
package node
