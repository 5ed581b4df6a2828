package main

import (
	"testing"

	"github.com/udpreplay/udpreplay/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }
